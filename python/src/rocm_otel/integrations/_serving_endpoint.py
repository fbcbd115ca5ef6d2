"""Sends GPU work to the receiver of a server's own spans, if the user has named no other."""

from __future__ import annotations

import os

_TRACES_PATH = "/v1/traces"


def _is_set(*names: str) -> bool:
    return any(os.environ.get(prefix + name) for name in names for prefix in ("OTEL_", "ROCM_OTEL_"))


def share_endpoint(endpoint: str) -> None:
    """Takes a server's ``--otlp-traces-endpoint``. It applies to the workers that are started later."""
    if os.environ.get("ROCM_OTEL_ENDPOINT") or _is_set("EXPORTER_OTLP_ENDPOINT"):
        return
    # Both servers read only this variable, and use no TLS unless the scheme asks for it.
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or "grpc"
    if protocol == "grpc":
        urls = dict.fromkeys(("TRACES", "METRICS"), endpoint if "://" in endpoint else f"grpc://{endpoint}")
    else:
        urls = {"TRACES": endpoint}
        if endpoint.endswith(_TRACES_PATH):
            urls["METRICS"] = endpoint.removesuffix(_TRACES_PATH) + "/v1/metrics"
    for signal, url in urls.items():
        is_off = os.environ.get(f"OTEL_{signal}_EXPORTER", "").strip().lower() == "none"
        if not is_off and not _is_set(f"EXPORTER_OTLP_{signal}_ENDPOINT"):
            os.environ[f"ROCM_OTEL_EXPORTER_OTLP_{signal}_ENDPOINT"] = url
            os.environ.setdefault(f"ROCM_OTEL_EXPORTER_OTLP_{signal}_PROTOCOL", protocol)
