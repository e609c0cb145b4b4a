import scipy.linalg  # noqa: F401 - it loads the libraries that are limited
from threadpoolctl import threadpool_info, threadpool_limits

from medalike.threads import one_blas_thread


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_the_callers_own_limit_returns_when_the_last_of_overlapping_works_ends():
    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {2}
