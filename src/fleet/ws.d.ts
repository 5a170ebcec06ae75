declare module 'ws' {
  import { EventEmitter } from 'node:events';
  import type { Socket } from 'node:net';

  export class WebSocket extends EventEmitter {
    constructor(
      url: string,
      protocol: string,
      options: { createConnection: () => Socket; maxPayload: number; perMessageDeflate: boolean },
    );
    send(data: Buffer, done: (error?: Error) => void): void;
    terminate(): void;
  }
}
