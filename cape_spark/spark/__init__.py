"""The session, tasks, devices and errors: all access to the JVM."""
