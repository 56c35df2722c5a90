"""`--symbols`: which binary a linker's map or nm's output describes, and the names it gives."""
