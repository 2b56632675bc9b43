from lossreg.clock import Clock

class Deadline:
    expired: bool
    def __init__(self, clock: Clock) -> None: ...
