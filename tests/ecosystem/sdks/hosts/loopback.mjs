// SDKs default to public hosts. A process that imports this can reach none.
import net from "node:net";

// Exits rather than throws: the SDKs swallow some errors.
const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...args) {
  const { host } = args.flat()[0];
  if (host !== "127.0.0.1") {
    console.error(`the SDK tried to reach ${host}`);
    process.exit(1);
  }
  return connect.apply(this, args);
};
