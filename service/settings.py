"""Every setting, declared once. Each is read from the variable `GRADFIT_<NAME>`."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

GIB = 2**30
MIB = 2**20


class Settings(BaseSettings):
    """The configuration of an API or worker process, read from the environment."""

    model_config = SettingsConfigDict(
        env_prefix="GRADFIT_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    host: str = Field(default="127.0.0.1", description="The address to listen on")
    port: int = Field(default=8000, ge=0, le=65535, description="The port; 0 picks a free one")
    data_dir: Path = Field(
        default=Path("gradfit-data"),
        validate_default=True,
        description="Holds the database and the files, unless set elsewhere, and scratch space",
    )
    database_url: SecretStr | None = Field(default=None, description="SQLite or Postgres")
    storage_url: SecretStr | None = Field(default=None, description="A folder or `s3://` prefix")
    storage_cache_bytes: int = Field(
        default=20 * GIB, ge=0, description="Disk for local copies of datasets that are in S3"
    )

    api_key: SecretStr | None = Field(default=None, description="The key that may do anything")
    predict_key: SecretStr | None = Field(default=None, description="A key that may only predict")

    max_upload_bytes: int = Field(default=10 * GIB, gt=0, description="An uploaded file")
    max_decoded_bytes: int = Field(default=32 * GIB, gt=0, description="A file once unpacked")
    max_columns: int = Field(default=20_000, gt=0, description="Columns in a table")
    max_cell_bytes: int = Field(default=4 * MIB, gt=0, description="One cell of a table")
    max_predict_bytes: int = Field(default=256 * MIB, gt=0, description="A prediction request")
    max_predict_rows: int = Field(default=2_000_000, gt=0, description="Rows in one such request")
    model_cache_bytes: int = Field(default=GIB, gt=0, description="Stored size of loaded models")

    worker_slots: int = Field(default=2, ge=1, le=256, description="CPU jobs at once on a worker")
    worker_timeout: float = Field(
        default=15, ge=1, description="Seconds of silence after which a worker's jobs move on"
    )
    checkpoint_interval: float = Field(
        default=5, ge=0, description="The fewest seconds between a job's checkpoints"
    )

    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="info", description="`debug` adds successful predictions and health checks"
    )
    log_format: Literal["auto", "json", "text"] = Field(
        default="auto", description="`auto` is text on a terminal and JSON lines elsewhere"
    )

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().resolve()
