"""Linear and generalised linear models, fitted by Newton's method or gradient descent."""
