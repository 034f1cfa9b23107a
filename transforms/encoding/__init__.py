"""The work of one worker: tasks, the elements that flow through Beam, and the sources of a job."""
