from torch.nn import functional

from models.training.losses import Loss


class LogCosh(Loss):
    def value(self, outputs, target):
        error = outputs - target
        return error + functional.softplus(-2 * error)

    def gradient(self, outputs, target):
        return (outputs - target).tanh()

    def hessian_diagonal(self, outputs, target):
        return 1 - (outputs - target).tanh().square()
