def module_id(build_id: str) -> str:
    """The first 16 bytes as a GUID, whose first three fields are reversed; and an age of 0."""
    data = bytes.fromhex(build_id).ljust(16, b"\0")
    return (data[3::-1] + data[5:3:-1] + data[7:5:-1] + data[8:16]).hex().upper() + "0"
