"""A model whose steps are those of `planted.c`."""

import ctypes
import gc
import os

from simulated_model import Gpu


class PlantedGpu(Gpu):
    def load(self):
        super().load()
        self._planted = ctypes.CDLL(os.environ["PLANTED_LIBRARY"])
        # The server freezes the objects that it has made by the end of its start-up.
        self._heap = []
        self._collect = ctypes.CFUNCTYPE(None)(gc.collect)
        self._planted.planted_open(self._stream, self._collect)
        self._has_run = False

    def forward(self, _size, _served):
        self._heap = self._heap or [[] for _ in range(200_000)]
        self._planted.planted_work()
        self._has_run = True

    def wait(self, event):
        """The server calls this between two steps."""
        super().wait(event)
        if self._has_run:
            self._has_run = False
            self._planted.planted_plan()
