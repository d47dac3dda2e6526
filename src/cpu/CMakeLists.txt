camshaft_component(cpu)
