// Runs each public method of Tests. The argument is the number of calls under collection.

using System.Reflection;

if (args.Length > 0) Tests.Calls = int.Parse(args[0]);
int failures = 0;
foreach (MethodInfo test in typeof(Tests).GetMethods(BindingFlags.Public | BindingFlags.Static))
{
    try
    {
        test.Invoke(null, null);
        Console.WriteLine($"passed {test.Name}");
    }
    catch (TargetInvocationException failure)
    {
        Console.WriteLine($"FAILED {test.Name}: {failure.InnerException}");
        failures++;
    }
}
return failures == 0 ? 0 : 1;
