"""An emulated cluster for MapReduce, volunteer computing and data-centre power."""
