// Classifies the first picture of the demo's test set: dotnet run -- examples/demo

using Backplane;

// A record is a label and then 28 x 28 pixels.
byte[] pixels = File.ReadAllBytes($"{args[0]}/test.bin")[1..(1 + 28 * 28)];
float[] image = [.. pixels.Select(pixel => pixel / 255f)];

using var runtime = new Runtime();
using var device = runtime.Open();
using var session = new Session(device, $"{args[0]}/classifier.onnx");
float[] scores = session.Run(Tensor.Of(image, 1, 1, 28, 28))[0].ToArray<float>();
Console.WriteLine($"class {Array.IndexOf(scores, scores.Max())} on {device.Info.Id}");
