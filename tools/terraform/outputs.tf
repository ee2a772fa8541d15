output "name" {
  description = "The stream's name. Whatever uses it waits until the stream is as declared."
  value       = var.name
  depends_on  = [terraform_data.apply]
}

output "shards" {
  description = "Its declared shard count. An autoscaled stream may have another."
  value       = var.shards
  depends_on  = [terraform_data.apply]
}

output "groups" {
  description = "The names of its declared groups."
  value       = keys(var.groups)
  depends_on  = [terraform_data.apply]
}
