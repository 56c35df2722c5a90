from unspool.walk.walker import Walker

class Stitcher:
    def __init__(self, walker: Walker, /) -> None: ...
