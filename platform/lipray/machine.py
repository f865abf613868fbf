"""What this process may use of its machine."""

import cv2


def local_cores() -> int:
    """Within its affinity and its container's quota, of which `os.cpu_count` knows nothing."""
    return cv2.getNumberOfCPUs()
