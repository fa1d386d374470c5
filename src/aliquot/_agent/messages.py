"""The messages of the kubelet's plugin protocols, by their field numbers."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

REGISTRATION = "pluginregistration.Registration"
DRA_PLUGIN = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"

# Fields in the order of their numbers, from 1. A list is repeated. On the wire, a map is a list
# of entries.
_FIELDS: dict[str, dict[str, str | list[str]]] = {
    "Empty": {},
    "PluginInfo": {
        "type": "string",
        "name": "string",
        "endpoint": "string",
        "supported_versions": ["string"],
    },
    "RegistrationStatus": {"is_registered": "bool", "error": "string"},
    "Claim": {"namespace": "string", "uid": "string", "name": "string"},
    "Claims": {"claims": ["Claim"]},
    "Device": {
        "request_names": ["string"],
        "pool_name": "string",
        "device_name": "string",
        "cdi_device_ids": ["string"],
    },
    "Prepared": {"devices": ["Device"], "error": "string"},
    "PreparedEntry": {"uid": "string", "result": "Prepared"},
    "PreparedClaims": {"claims": ["PreparedEntry"]},
    "Unprepared": {"error": "string"},
    "UnpreparedEntry": {"uid": "string", "result": "Unprepared"},
    "UnpreparedClaims": {"claims": ["UnpreparedEntry"]},
}


def _build() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    scalars = {"string": field.TYPE_STRING, "bool": field.TYPE_BOOL}
    file = descriptor_pb2.FileDescriptorProto(name="kubelet", package="aliquot", syntax="proto3")
    for name, fields in _FIELDS.items():
        message = file.message_type.add(name=name)
        for number, (field_name, declared) in enumerate(fields.items(), 1):
            kind = declared[0] if isinstance(declared, list) else declared
            message.field.add(
                name=field_name,
                number=number,
                label=field.LABEL_REPEATED if isinstance(declared, list) else field.LABEL_OPTIONAL,
                type=scalars.get(kind, field.TYPE_MESSAGE),
                type_name=None if kind in scalars else f".aliquot.{kind}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"aliquot.{name}"))
        for name in _FIELDS
    }


MESSAGES = _build()
