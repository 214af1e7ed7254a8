"""Confluent's routes."""

import threading

from json_server import Json, Reply, Request
from registry.subjects import Registry, RegistryError

_one_at_a_time = threading.Lock()


def answer(registry: Registry, request: Request) -> Reply:
    try:
        with _one_at_a_time:
            return 200, _route(registry, request)
    except RegistryError as error:
        return error.status, {"error_code": error.code, "message": str(error)}
    except ValueError as error:
        return 400, {"error_code": 400, "message": str(error)}


def _route(registry: Registry, request: Request) -> object:
    match request.method, *request.path:
        case ("GET",):
            return {}
        case "GET", "schemas", "types":
            return ["AVRO"]
        case "GET", "schemas", "ids", schema_id:
            return {"schema": registry.schema(int(schema_id))}
        case "GET", "subjects":
            return sorted(registry.subjects)
        case "GET", "subjects", subject, "versions":
            return list(range(1, len(registry.versions(subject)) + 1))
        case "GET", "subjects", subject, "versions", version:
            return _describe(registry, subject, _version(registry, subject, version))
        case "POST", "subjects", subject, "versions":
            return {"id": registry.register(subject, _schema(request))}
        case "POST", "subjects", subject:
            return _describe(registry, subject, registry.find_version(subject, _schema(request)))
        case "POST", "compatibility", "subjects", subject, "versions", *named if len(named) < 2:
            number = _version(registry, subject, named[0]) if named else None
            conflicts = registry.conflicts(subject, _schema(request), number)
            verbose = {"messages": conflicts} if request.query.get("verbose") == "true" else {}
            return {"is_compatible": not conflicts, **verbose}
        case method, "config", *named if method in ("GET", "PUT") and len(named) < 2:
            return _config(registry, request, named[0] if named else None)
    raise RegistryError(404, "HTTP 404 Not Found")


def _config(registry: Registry, request: Request, subject: str | None) -> Json:
    if request.method == "PUT":
        registry.set_level(subject, request.json().get("compatibility", ""))
        return {"compatibility": registry.level(subject)}
    if subject not in registry.levels and request.query.get("defaultToGlobal") != "true":
        raise RegistryError(
            40408, f"Subject '{subject}' does not have subject-level compatibility configured"
        )
    return {"compatibilityLevel": registry.level(subject)}


def _schema(request: Request) -> str:
    body = request.json()
    schema = body.get("schema")
    if not isinstance(schema, str) or (body.get("schemaType") or "AVRO") != "AVRO":
        raise RegistryError(42201, "Invalid schema: expected an Avro schema in a string")
    return schema


def _version(registry: Registry, subject: str, version: str) -> int:
    count = len(registry.versions(subject))
    if version in ("latest", "-1"):
        return count
    if not version.isdecimal() or int(version) == 0:
        raise RegistryError(42202, f"The specified version '{version}' is not a valid version id.")
    if int(version) > count:
        raise RegistryError(40402, f"Version {version} not found.")
    return int(version)


def _describe(registry: Registry, subject: str, version: int) -> Json:
    schema_id = registry.versions(subject)[version - 1]
    schema = registry.schema(schema_id)
    return {"subject": subject, "version": version, "id": schema_id, "schema": schema}
