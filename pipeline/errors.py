"""The failures that a user can mend."""

TOKEN_ADVICE = "set RAY_AUTH_TOKEN to the cluster's token, or put it in ~/.ray/auth_token"


class UserError(Exception):
    """Printed as one message, with no traceback. It names the file or key, and the cause."""
