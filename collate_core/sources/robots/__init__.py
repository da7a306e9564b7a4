"""Robot datasets: LeRobot's folders, and Zarr replay buffers.

`metadata` says what a LeRobot dataset holds and where. Its videos are read like any other, and `features`
reads one column of one of its Parquet files, which is what the format `lerobot` means in a Location.
"""
