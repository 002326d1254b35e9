"""A job's progress, as server-sent events."""

from service.http.routing import feature_router

router = feature_router("/jobs", "jobs")
