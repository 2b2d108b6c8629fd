"""How each kind of store is reached, and where Arrow's file system for it needs help.

Each takes its address and credentials from the Hadoop settings that Spark's connector for it reads.
"""
