// Runs a function on the thread that calls the op. TensorFlow would hand it to a thread of its own and put the caller to
// sleep, and waking both, on cores whose caches have gone cold, can take as long as scoring a request does.
#include <mutex>

#include "ops/op.h"
#include "tensorflow/core/framework/function.h"

namespace recsys {
namespace {

// `threads` bounds how many each of the function's ops may use, the caller included.
REGISTER_OP("RecsysCallHere")
    .Input("arguments: Types")
    .Output("result: float")
    .Attr("Types: list(type)")
    .Attr("function: func")
    .Attr("threads: int >= 1")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::UnknownShape);

class CallHere : public Op {
 public:
  using Op::Op;

  ~CallHere() override {
    if (library_) library_->ReleaseHandle(handle_).IgnoreError();
  }

  void Run(const Call& call) override {
    std::call_once(instantiating_, [&] {
      const auto function = Attribute<tf::NameAttrList>("function");
      Check(call.context->function_library()->Instantiate(function.name(), tf::AttrSlice(&function.attr()), &handle_));
      library_ = call.context->function_library();
    });
    std::function<void(std::function<void()>)> here = [](const std::function<void()>& work) { work(); };
    tf::FunctionLibraryRuntime::Options options;
    options.runner = &here;
    options.run_all_kernels_inline = true;
    options.step_container = call.context->step_container();
    options.cancellation_manager = call.context->cancellation_manager();
    std::vector<tf::Tensor> arguments, results;
    for (int i = 0; i < num_inputs(); ++i) arguments.push_back(call.context->input(i));
    const tf::ScopedPerThreadMaxParallelism bound(Attribute<int32_t>("threads"));
    Check(library_->RunSync(options, handle_, arguments, &results));
    Require(results.size() == 1 && results[0].dtype() == tf::DT_FLOAT, "the function must give one tensor of floats");
    call.context->set_output(0, results[0]);
  }

 private:
  std::once_flag instantiating_;
  tf::FunctionLibraryRuntime* library_ = nullptr;
  tf::FunctionLibraryRuntime::Handle handle_;
};
RECSYS_KERNEL("RecsysCallHere", CallHere);

}  // namespace
}  // namespace recsys
