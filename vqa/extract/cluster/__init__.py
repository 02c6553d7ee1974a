"""Extraction on a dask cluster.

`client`, `task_runner` and `dispatch` run in the command's process. `worker` and `video_task` run
on the workers. `messages` holds what passes between the two sides.
"""
