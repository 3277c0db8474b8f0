"""What an operator does to queues and workers. The command line is a thin layer over these."""
