camshaft_component(plan)
