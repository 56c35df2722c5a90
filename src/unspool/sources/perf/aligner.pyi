from unspool.walk.walker import Walker

class Aligner:
    def __init__(self, walker: Walker, /) -> None: ...
