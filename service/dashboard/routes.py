"""The dashboard's router: all its pages, and its static files."""

from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from service.dashboard import datasets, jobs, registry, searches, sign_in

STATIC = Path(__file__).with_name("static")

router = APIRouter(include_in_schema=False)
for pages in (datasets, jobs, registry, searches, sign_in):
    router.include_router(pages.router)


@router.get("/ui/static/{name}")
async def read_static(name: Literal["dashboard.css", "dashboard.js", "icon.svg"]) -> Response:
    return FileResponse(STATIC / name, headers={"Cache-Control": "no-cache"})
