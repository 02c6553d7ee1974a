"""Running many tasks on a dask cluster, in a way that survives lost and broken workers."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Generic, TypeVar

from vqa.common.console import warn
from vqa.common.errors import VqaError, list_first_few
from vqa.extract.cluster import client as cluster
from vqa.extract.cluster.messages import Outcome

if TYPE_CHECKING:
    from distributed import Client, Future

Item = TypeVar("Item")

# This many broken workers are replaced, and one more for every so many finished tasks.
BROKEN_WORKERS_ALLOWED = 4
TASKS_PER_EXTRA_BROKEN_WORKER = 10
_CLAIM_RETRY_SECONDS = 0.5
_RECOUNT_WORKERS_SECONDS = 5


class TaskRunner(Generic[Item]):
    """Calls `task(*shared_arguments, item)` on the cluster for each item.

    `tasks_per_worker` is how many tasks a worker takes at once, if that is more than its threads.
    """

    def __init__(
        self,
        client: "Client",
        task: Callable[..., Outcome],
        shared_arguments: tuple[object, ...],
        tasks_per_worker: int = 0,
    ) -> None:
        """Prepare to call `task(*shared_arguments, item)` on a dask cluster, for many items."""
        self.client = client
        self.task = task
        self.shared_arguments = shared_arguments
        self.tasks_per_worker = tasks_per_worker
        self.finished_count = 0
        self.broken_workers: set[str] = set()
        self._a_task_was_killed = False
        self._seen_workers: set[str] = set()  # the address of every worker so far
        self._max_submitted = 0  # how many tasks may be on the cluster at once
        self._next_recount = 0.0  # the time at which to count the workers again

    def run(self, items: Iterable[Item]) -> Iterator[tuple[Item, Outcome]]:
        """Yield each item with its outcome, which is "done" or "killed", as the tasks finish.

        An item that another job has claimed is tried again until that job has let go of it.
        """
        queue = deque(items)
        crash_suspects = []
        while queue:
            claimed = []
            for item, outcome in self._run_queue(queue):
                if outcome.state == "claimed":
                    claimed.append(item)
                elif outcome.state == "killed":
                    self._a_task_was_killed = True
                    crash_suspects.append(item)
                elif outcome.state == "broken":
                    self._replace_broken_worker(outcome)
                    queue.append(item)
                else:
                    self.finished_count += 1
                    yield item, outcome
            if claimed:
                time.sleep(_CLAIM_RETRY_SECONDS)
                queue.extend(claimed)
        # Dask blames a crash on every task that the worker had, so each is run again by itself.
        for item in crash_suspects:
            yield item, self._run_alone(item)

    def has_lost_a_worker(self) -> bool:
        """Return whether a worker has died. Dask silently runs its tasks again."""
        return self._a_task_was_killed or bool(self._seen_workers - self.client.nthreads().keys())

    def _run_queue(self, queue: deque[Item]) -> Iterator[tuple[Item, Outcome]]:
        """Submit items from the queue, a limited number at a time, and yield their outcomes.

        Items that the caller appends to the queue meanwhile are run too.
        """
        from distributed import as_completed

        completed = as_completed(loop=self.client.loop)
        item_by_key: dict[str, Item] = {}
        while queue or item_by_key:
            while queue and len(item_by_key) < self._submission_limit():
                item = queue.popleft()
                future = self._submit(item)
                item_by_key[future.key] = item
                completed.add(future)
            future = next(completed)
            yield item_by_key.pop(future.key), _take_outcome(future)

    def _submit(self, item: Item) -> "Future":
        return self.client.submit(self.task, *self.shared_arguments, item, pure=False)

    def _submission_limit(self) -> int:
        """Return how many tasks may be on the cluster at once, recounting its workers at times.

        That is twice what the workers can run, so that an adaptive cluster has a reason to grow.
        """
        if time.monotonic() >= self._next_recount:
            threads_by_worker = self.client.nthreads()
            self._seen_workers.update(threads_by_worker)
            thread_counts = threads_by_worker.values()
            capacity = sum(max(self.tasks_per_worker, threads) for threads in thread_counts)
            self._max_submitted = 2 + 2 * capacity  # A cluster without workers gets tasks too.
            self._next_recount = time.monotonic() + _RECOUNT_WORKERS_SECONDS
        return self._max_submitted

    def _replace_broken_worker(self, outcome: Outcome) -> None:
        """Replace the worker on which CUDA failed, or stop the job if too many have broken."""
        address = outcome.broken_worker
        # Each of a broken worker's tasks reports it, and it is replaced only once.
        if address in self.broken_workers:
            return
        cause = list_first_few(outcome.failed.values(), limit=1)
        # The more tasks have succeeded, the more broken workers are tolerated.
        allowed = BROKEN_WORKERS_ALLOWED + self.finished_count // TASKS_PER_EXTRA_BROKEN_WORKER
        if len(self.broken_workers) >= allowed:
            raise VqaError(
                f"CUDA failed on {len(self.broken_workers) + 1} workers in turn ({cause}). Run "
                "`vqa doctor` on their nodes. Finished videos are kept."
            )
        self.broken_workers.add(address)
        warn(f"CUDA failed on {address} ({cause}), so that worker is replaced.")
        cluster.replace_worker(self.client, address)

    def _run_alone(self, item: Item) -> Outcome:
        """Run one item while no other runs. It counts as "killed" if it breaks its worker too."""
        outcome = _take_outcome(self._submit(item))
        # Another job is working on this item, so wait until it lets go.
        while outcome.state == "claimed":
            time.sleep(_CLAIM_RETRY_SECONDS)
            outcome = _take_outcome(self._submit(item))
        return Outcome(state="killed") if outcome.state == "broken" else outcome


def _take_outcome(future: "Future") -> Outcome:
    """Wait for a task and return its outcome, which is "killed" if its worker died."""
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker:
        return Outcome(state="killed")
    finally:
        future.release()  # Otherwise dask would run the task again if its worker died later.
