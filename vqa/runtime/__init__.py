"""What training and evaluation share: processes, devices, and loading batches."""
