camshaft_component(base)
camshaft_optimize(convert.cpp dim_values.cpp)
