namespace Backplane;

/// <summary>The kind of a failure: bp_status of the C API.</summary>
public enum Status
{
    Ok,
    InvalidArgument,
    InvalidHandle,
    /// <summary>Well formed, but this device or build cannot do it.</summary>
    Unsupported,
    /// <summary>Nothing was changed; a smaller request may work.</summary>
    OutOfMemory,
    Timeout,
    Cancelled,
    /// <summary>Final for this device.</summary>
    DeviceLost,
    /// <summary>No plugin can serve the request; the message has every reason.</summary>
    NoDevice,
    InUse,
    /// <summary>The runtime was shut down, or the process is exiting.</summary>
    ShutDown,
    Forked,
    /// <summary>Missing, unreadable, damaged or past a limit.</summary>
    BadFile,
    Failed,
}

/// <summary>A failure that the native library reported.</summary>
public sealed class BackplaneException(Status status, string message) : Exception(message)
{
    public Status Status { get; } = status;
}
