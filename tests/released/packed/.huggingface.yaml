{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "train",
     "path": [
      "part-00000-of-00001.parquet"
     ]
    }
   ]
  }
 ],
 "dataset_info": {
  "features": [
   {
    "name": "text",
    "list": {
     "dtype": "int32"
    },
    "length": 2
   }
  ]
 }
}
