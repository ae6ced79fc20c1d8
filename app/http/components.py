"""Serves the web components, which any site may load."""

from pathlib import Path

from aiohttp import web

from app.http.routes import Call, Routes, Services

routes = Routes()

_SOURCE = Path(__file__).with_suffix(".js").read_bytes()
_HEADERS = {
    "Access-Control-Allow-Origin": "*",  # A module is fetched with CORS.
    "Cross-Origin-Resource-Policy": "cross-origin",
    "Cache-Control": "public, max-age=600",
    "X-Content-Type-Options": "nosniff",
}


@routes.add("GET", "/components.js", reply=str, media_type="text/javascript")
async def read_components(services: Services, call: Call) -> web.Response:
    """Defines the elements `<belfry-inbox>` and `<belfry-preferences>`."""
    response = web.Response(
        body=_SOURCE, content_type="text/javascript", charset="utf-8", headers=_HEADERS
    )
    response.enable_compression()
    return response
