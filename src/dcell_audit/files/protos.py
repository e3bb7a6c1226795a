"""The few protobuf fields that we read, so that neither wandb nor tensorboard is needed."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def message_classes(schema: dict[str, dict[str, tuple[int, str]]]) -> dict[str, Any]:
    """`schema` gives each message's fields as name: (number, type); "type[]" is repeated."""
    file = descriptor_pb2.FileDescriptorProto(name="log.proto", syntax="proto2")
    for message_name, fields in schema.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            label = _Field.LABEL_REPEATED if kind.endswith("[]") else _Field.LABEL_OPTIONAL
            field, kind = message.field.add(name=name, number=number, label=label), kind.strip("[]")
            if kind in schema:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in schema
    }
