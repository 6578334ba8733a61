"""A fault for the proxy: an account that fills up, at a provider that never says how full it is."""

import threading

from support.proxy import Proxy, Reply


class Quota:
    """Answers 507 to a PUT that would take the stored bytes past `limit`, which may be changed."""

    def __init__(self, proxy: Proxy, limit: int) -> None:
        self.limit = limit
        self._sizes: dict[str, int] = {}
        self._lock = threading.Lock()
        proxy.inject(self)

    @property
    def used(self) -> int:
        with self._lock:
            return sum(self._sizes.values())

    def __call__(self, request, forward):
        with self._lock:
            if request.method == "PUT":
                others = sum(self._sizes.values()) - self._sizes.get(request.target, 0)
                if others + len(request.body) > self.limit:
                    return Reply(507, {})
                self._sizes[request.target] = len(request.body)
            elif request.method == "DELETE":
                self._sizes.pop(request.target, None)
        return forward(request)
