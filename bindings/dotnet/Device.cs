namespace Backplane;

public sealed record DeviceOptions
{
    /// <summary>The most bytes that tensors and scratch memory may take together; 0 for no limit.</summary>
    public long MemoryLimit { get; init; }

    /// <summary>Time the candidate kernels, and cache the choices.</summary>
    public bool Tune { get; init; }

    /// <summary>Run the plugin in a process of its own, so that its crash is only an exception.</summary>
    public bool Isolated { get; init; }

    /// <summary>For an isolated device, the longest that one call may take; zero for no limit.</summary>
    public TimeSpan Deadline { get; init; }
}

/// <summary>A usable device. Its id, such as "cpu_avx2:0", is a request for exactly this one.</summary>
public sealed record DeviceInfo
{
    private unsafe DeviceInfo(Native.DeviceInfo info)
    {
        Id = Native.Text(info.Id);
        Plugin = Native.Text(info.Plugin);
        Family = Native.Text(info.Family);
        Name = Native.Text(info.Name);
        Memory = info.Memory;
    }

    public string Id { get; }

    public string Plugin { get; }

    public string Family { get; }

    public string Name { get; }

    /// <summary>In bytes; 0 when unknown.</summary>
    public long Memory { get; }

    internal static DeviceInfo From(Native.DeviceInfo info) => new(info);
}

/// <summary>An open device, from <see cref="Runtime.Open"/>. Sessions may share it.</summary>
public sealed unsafe class Device : IDisposable
{
    internal Device(Handle handle)
    {
        Handle = handle;
        var info = new Native.DeviceInfo { Size = (uint)sizeof(Native.DeviceInfo) };
        Native.Check(Native.bp_device_get_info(handle, &info));
        Info = DeviceInfo.From(info);
    }

    internal Handle Handle { get; }

    public DeviceInfo Info { get; }

    /// <summary>Why each plugin that would have been preferred was not used; empty if there is none.</summary>
    public string PassedOver => Native.Text(Native.bp_device_get_passed_over, Handle);

    /// <summary>Gives up this reference. The device stays open as long as its sessions.</summary>
    public void Dispose() => Handle.Dispose();
}
