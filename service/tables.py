"""All tables, for migrations."""

from service import garbage
from service.database import Base
from service.datasets import tables as datasets
from service.jobs import tables as jobs
from service.registry import tables as registry
from service.searches import tables as searches
from service.workers import tables as workers

__all__ = ["datasets", "garbage", "jobs", "metadata", "registry", "searches", "workers"]

metadata = Base.metadata
