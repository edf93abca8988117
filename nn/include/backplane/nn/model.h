/* A model is an ONNX file, read and checked. It belongs to no runtime and never changes. */
#ifndef BACKPLANE_NN_MODEL_H
#define BACKPLANE_NN_MODEL_H

#include <backplane/host/handle.h>

typedef bp_handle bp_model;

/* Reads the file, and any external data from the file's own folder. Nothing stays open or mapped.
 * A damaged model gives BP_BAD_FILE. One with unsupported operators or types gives BP_UNSUPPORTED,
 * and the message names them all. */
BP_API bp_status bp_model_load(const char* path, bp_model* model);

/* The same from memory, where a model cannot have external data. */
BP_API bp_status bp_model_parse(const void* data, uint64_t bytes, bp_model* model);

/* An input or output as the model declares it. The texts live as long as the handle that was asked.
 */
typedef struct bp_port {
  const char* name;
  bp_element element;               /* 0 if the model does not say. */
  int32_t rank;                     /* -1 if the model does not say. */
  int64_t shape[BP_MAX_RANK];       /* -1 for an extent that is not fixed. */
  const char* symbols[BP_MAX_RANK]; /* Such an extent's name, as in "batch"; else empty. */
  uint32_t flags;
  uint32_t reserved;
} bp_port;

enum {
  BP_PORT_SEQUENCE = 1 << 0, /* Any number of such tensors. */
  BP_PORT_OPTIONAL = 1 << 1  /* It may have no value. */
};

/* Set `count` to the number of inputs or outputs, and fill at most `capacity`, which lie `stride`
 * bytes apart. A session can stand in for its model. */
BP_API bp_status bp_model_list_inputs(bp_model model, bp_port* ports, uint32_t stride,
                                      uint32_t capacity, uint32_t* count);
BP_API bp_status bp_model_list_outputs(bp_model model, bp_port* ports, uint32_t stride,
                                       uint32_t capacity, uint32_t* count);
/* The same for the inputs that have a default, which bp_model_list_inputs leaves out. A run may
 * give them by name. */
BP_API bp_status bp_model_list_defaults(bp_model model, bp_port* ports, uint32_t stride,
                                        uint32_t capacity, uint32_t* count);

/* Reports on this thread each entry of the model's metadata, in the order of their keys. The texts
 * end with a NUL, and are valid during the callback only. A session can stand in for its model. */
typedef void (*bp_metadata_callback)(void* user, const char* key, const char* value,
                                     size_t value_length);
BP_API bp_status bp_model_list_metadata(bp_model model, bp_metadata_callback report, void* user);

typedef uint32_t bp_model_property;
enum {
  BP_MODEL_PRODUCER = 0,
  BP_MODEL_PRODUCER_VERSION = 1,
  BP_MODEL_DOMAIN = 2,
  BP_MODEL_VERSION = 3, /* A decimal number. */
  BP_MODEL_DESCRIPTION = 4,
  BP_MODEL_GRAPH_NAME = 5,
  BP_MODEL_GRAPH_DESCRIPTION = 6
};

/* Copies what fits of the text, and sets `length` to that of the whole. It is empty if the model
 * does not say. A session can stand in for its model. */
BP_API bp_status bp_model_get_property(bp_model model, bp_model_property property, char* text,
                                       size_t capacity, size_t* length);

/* A new model that has this entry in its metadata, and shares the weights. */
BP_API bp_status bp_model_with_metadata(bp_model model, const char* key, const char* value,
                                        bp_model* result);

/* Writes an ONNX file that holds the weights. Whatever goes wrong, an earlier one stays whole. */
BP_API bp_status bp_model_save(bp_model model, const char* path);

/* Describes an ONNX file in JSON, as `backplane inspect` does, but without the devices. It reads no
 * weights, and takes a file that bp_model_load gives BP_UNSUPPORTED for. */
BP_API bp_status bp_onnx_inspect(const char* path, char* text, size_t capacity, size_t* length);

/* A tensor that the host now owns. A sequence has the element type 0, and so has an optional
 * without a value, which has no owner either. This struct never grows. */
typedef struct bp_result {
  bp_tensor_type type;
  /* Holds the memory until it is given to bp_release. Host memory outlives even a shutdown. */
  bp_handle owner;
  /* The elements, which the host may change. NULL if they are on a device: `owner` is then a
   * bp_buffer. */
  void* data;
} bp_result;

/* Given a sequence's owner, sets `count` to its length, and fills at most `capacity` items. Each of
 * those has a new owner. */
BP_API bp_status bp_result_list_items(bp_handle sequence, bp_result* items, uint32_t capacity,
                                      uint32_t* count);

/* Decodes an ONNX TensorProto, the format of the .pb files in ONNX's test data sets. */
BP_API bp_status bp_parse_onnx_tensor(const void* data, uint64_t bytes, bp_result* tensor);

#endif
