# The notebooks' own defaults: no download, and minutes on two cores.
all:
