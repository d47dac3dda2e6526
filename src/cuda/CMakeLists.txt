camshaft_component(cuda)
