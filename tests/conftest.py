from mountfixtures import *  # noqa: F403
