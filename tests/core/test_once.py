import threading
import time
from concurrent.futures import ThreadPoolExecutor

from lingtext.core.once import built_once


def test_threads_that_ask_at_once_share_one_value():
    built, together = [], threading.Barrier(8)

    class Model:
        @built_once
        def encoder(self):
            time.sleep(0.02)  # lets the other threads in
            built.append(object())
            return built[-1]

    def ask(_):
        together.wait()
        return model.encoder

    model = Model()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == built * 8
    assert Model().encoder is not model.encoder
