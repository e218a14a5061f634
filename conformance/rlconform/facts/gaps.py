"""What a fact raises in place of its value. The engine makes a verdict of either."""


class NotSeen(Exception):
    """The code has this, or may have, and the recording does not show it. The text is the reason."""


class NotApplicable(Exception):
    """The code was seen to have no such thing."""
