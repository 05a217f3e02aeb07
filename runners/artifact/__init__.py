"""The command lines, progress lines and summary files of the GraNNDis artifact."""
