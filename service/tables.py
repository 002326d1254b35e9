"""All tables, for migrations."""

from service import garbage
from service.database import Base
from service.datasets import tables as datasets
from service.jobs import tables as jobs
from service.registry import tables as registry
from service.workers import tables as workers

__all__ = ["datasets", "garbage", "jobs", "metadata", "registry", "workers"]

metadata = Base.metadata
