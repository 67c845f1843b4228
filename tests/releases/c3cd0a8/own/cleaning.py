import re


def words(line):
    return re.findall(r"\w+", line)
