# N.engine.json has format N. Each was written by the release that brought its format, from the
# model in the named folder. The engines are not kept: they suit one version of TensorRT.
simba export trt ../1/finished --out 1.engine --batch-size 2 # 0.1.0
simba export trt ../2/finished --out 2.engine --batch-size 2 # 0.3.0
simba export trt ../4/finished --out 3.engine --batch-size 2 # 0.4.0
rm ./*.engine
