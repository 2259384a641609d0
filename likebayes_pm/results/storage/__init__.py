"""The saved format.

`files` has `save` and `load`, and describes the file. `values` turns results into JSON, and `groups` arrays
into netCDF groups, which `hdf5` writes, checksums and reads back.
"""
