// The Monitoring page: everything, one stream or one group, as the URL says.

import { param } from "../lib/page.js";
import { show } from "../lib/shell.js";
import { groupPage } from "./group.js";
import { overview } from "./overview.js";
import { streamPage } from "./stream.js";

show("index", () => {
  const [streamPrefix, consumerGroup] = [param("stream"), param("group")];
  if (!streamPrefix) return overview();
  return consumerGroup ? groupPage({ streamPrefix, consumerGroup }) : streamPage(streamPrefix);
});
