from datetime import datetime

from pydantic import BaseModel, Field

from models.spec import Device


class WorkerRead(BaseModel):
    id: str
    host: str
    devices: list[Device]
    slots: list[str] = Field(description="The device of each slot, such as `cpu` or `cuda:1`")
    jobs: list[str] = Field(description="The jobs that it is running")
    started_at: datetime
