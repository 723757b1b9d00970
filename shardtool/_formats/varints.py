"""Numbers of seven bits to the byte, which protobuf and Thrift share."""


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def with_length(value: bytes) -> bytes:
    return varint(len(value)) + value
