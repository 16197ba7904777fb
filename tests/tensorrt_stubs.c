/* What NVIDIA's full Python bindings link against, and TensorRT's lean library lacks. */
void *getPluginRegistry(void);
void *getBuilderPluginRegistry(int capability) { return getPluginRegistry(); }
void *createInferBuilder_INTERNAL(void) { return 0; }
void *createNvOnnxParser_INTERNAL(void) { return 0; }
void *createNvOnnxParserRefitter_INTERNAL(void) { return 0; }
int getNvOnnxParserVersion(void) { return 0; }
int initLibNvInferPlugins(void) { return 1; }
